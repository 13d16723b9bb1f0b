-- Housekeeping: take back lapsed leases, end jobs past their queue timeout, and expire finished ones.
-- Returns the jobs whose leases lapsed, and whether there is more to do.

local BATCH = 200
-- However short of room the pool is, whoever waits for a job has this long to read its verdict.
local GRACE_MS = 60 * 1000

local function due(key)
  return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, BATCH)
end

write_even_if_full()

-- After a silence, Redis was down or out of reach, and no worker could renew. All get a fresh lease.
local leases = call('ZRANGE', 'leases', 0, -1)
if #leases > 0 then
  local silence = now - (tonumber(call('GET', 'tended')) or 0)
  for _, id in ipairs(silence > args.silence and leases or {}) do
    call('ZADD', 'leases', now + load_job(id).lease.length, id)
  end
  call('SET', 'tended', now)
end

local lapsed = due('leases')
for _, id in ipairs(lapsed) do
  lose(load_job(id))
end

-- Migration. Release 0862833 stored some jobs under a route such as `emulator@2`, which no worker serves now.
for _, lane in ipairs(call('HKEYS', 'depths')) do
  for _, user in ipairs(string.find(lane, '@') and call('ZRANGE', 'turns:' .. lane, 0, -1) or {}) do
    for _, id in ipairs(call('ZRANGE', queue_of(lane, user), 0, -1)) do
      local job = load_job(id)
      dequeue(job)
      job.route = string.match(job.route, '^[^@]*')
      for position, name in ipairs(job.lanes) do
        job.lanes[position] = string.match(name, '^[^@]*')
      end
      wait_in_queue(job)
    end
  end
end

local late = due('deadlines')
for _, id in ipairs(late) do
  local job = load_job(id)
  finish(job, 'service_error', 'No device came free within the queue timeout of ' .. job.queue_timeout / 1000 .. ' s.')
end

for _, worker in ipairs(due('departures')) do
  forget(worker)
  gather_routes()
end

local keep_bytes = math.min(args.keep_bytes, memory() * ROOM.finished_jobs)

local function oldest(list)
  return load_job(call('LINDEX', list, 0) or '')
end

local SHUT = { pending = true, failed = true, not_compared = true }

local function tags_like(job, kind)
  local found = {}
  for _, tag in ipairs(job.tags) do
    found[#found + 1] = string.match(tag, '^' .. kind .. ':.*')
  end
  return found
end

local function is_newest_to_pass(job, label)
  local newest
  search({ tags_like(job, 'series')[1], label, 'verdict:passed' }, nil, function(id)
    newest = not SHUT[load_job(id).gate or ''] and id
    return newest
  end)
  return newest == job.id
end

local function is_serving(job, label)
  for _, path in ipairs(tags_like(job, 'path')) do
    for _, id in ipairs(call('HVALS', 'serving:' .. label .. '/' .. path)) do
      if id == job.id then
        return true
      end
    end
  end
end

local function is_baseline(job)
  for _, label in ipairs(tags_like(job, 'label')) do
    if call('EXISTS', 'baseline:' .. label) == 1 and (is_newest_to_pass(job, label) or is_serving(job, label)) then
      return true
    end
  end
end

local function expire(job)
  if not is_baseline(job) then
    return delete(job)
  end
  job.spared = now
  save(job)
  call('RPUSH', 'finished', call('LPOP', 'finished'))
end

-- Over budget, logs and artifacts go first, until they take half of it. Returns whether anything went.
local function expire_one()
  local job = oldest('finished')
  local is_over_budget = count('counters', 'finished_bytes') > keep_bytes
  if is_over_budget and count('counters', 'bulky_bytes') > keep_bytes / 2 then
    drop_output(oldest('bulky'))
  elseif job and now - (job.spared or job.finished) >= (is_over_budget and math.min(GRACE_MS, args.keep) or args.keep) then
    expire(job)
  else
    return false
  end
  return true
end

for _ = 1, BATCH do
  if not expire_one() then
    return { lapsed, #lapsed == BATCH or #late == BATCH }
  end
end
return { lapsed, true }
