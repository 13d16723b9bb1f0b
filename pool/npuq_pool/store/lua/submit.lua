-- Store jobs that share one bundle, all or none. ARGV[2] is the bundle, and a spec for each job follows.

local function views(ids)
  local reply = {}
  for _, id in ipairs(ids) do
    table.insert(reply, view(id) or nil)
  end
  return reply
end

local earlier = args.idempotency and call('GET', args.idempotency.key)
if earlier then
  earlier = cjson.decode(earlier)
  if earlier.fingerprint ~= args.idempotency.fingerprint then
    return { 'conflict' }
  end
  local jobs = views(earlier.ids)
  if #jobs > 0 then
    return { 'repeated', jobs }
  end
end
if call('EXISTS', 'job:' .. args.ids[1]) == 1 then
  return { 'repeated', views(args.ids) }
end

local route = call('SISMEMBER', 'routes', 'npu') == 1 and args.with_npu or args.without_npu
for _, name in ipairs({ route.name, route.sanitizer }) do
  if call('SISMEMBER', 'routes', name) == 0 then
    return { 'no_route', name }
  end
end

local user, bundle = 'user:' .. args.job.user, 'bundle:' .. args.job.bundle
local job_bytes = 0
for position = 3, #ARGV do
  job_bytes = job_bytes + JOB_OVERHEAD_BYTES + #ARGV[position]
end

local function is_over_budget(key, limit)
  local bundle_bytes = call('HEXISTS', bundle, key .. '/open_bytes') == 1 and 0 or #ARGV[2]
  return count(key, 'open_bytes') + job_bytes + bundle_bytes > limit
end

if count(user, 'waiting') + #args.ids > args.max_jobs then
  return { 'user_jobs' }
elseif is_over_budget(user, args.max_user_bytes) then
  return { 'user_bytes' }
elseif is_over_budget('counters', args.max_pool_bytes) then
  return { 'pool_bytes' }
elseif not has_room('new_jobs', job_bytes) then -- the bundle is in Redis's memory already, as an argument
  return { 'memory' }
end

call('SETNX', 'format', FORMAT)
call('HSETNX', bundle, 'files', ARGV[2])
call('SADD', 'users', args.job.user)
call('HINCRBY', user, 'open', #args.ids)
call('HINCRBY', 'counters', 'submitted', #args.ids)
for position, id in ipairs(args.ids) do
  local job = { id = id, route = route.name, tags = { unpack(route.tags) }, lanes = route.sanitizer and { route.sanitizer } }
  job.tags[#job.tags + 1] = args.series[position]
  job.brief = args.briefs[id]
  for field, value in pairs(args.job) do
    job[field] = value
  end
  create(job, ARGV[2 + position])
end
if args.idempotency then
  local made = cjson.encode({ fingerprint = args.idempotency.fingerprint, ids = args.ids })
  call('SET', args.idempotency.key, made, 'EX', args.idempotency.seconds)
end
return { 'created', views(args.ids) }
