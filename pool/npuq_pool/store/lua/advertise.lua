-- A worker's heartbeat. Returns its devices that are to take no jobs, or nothing if a newer worker has taken the name.

write_even_if_full()
local key = 'worker:' .. args.name
local instance = call('HGET', key, 'instance')
if instance ~= args.instance then
  if instance and not args.is_joining then
    return false
  end
  call('SETNX', 'format', FORMAT)
  call('SADD', 'workers', args.name)
  remove_from('forgotten', args.name)
  -- The jobs of an earlier worker of this name need not wait for their leases to run out.
  for _, slot in ipairs(instance and call('HKEYS', 'claims') or {}) do
    if worker_of(slot) == args.name then
      lose(load_job(call('HGET', 'claims', slot)))
    end
  end
end

local has_changed = instance ~= args.instance or call('HGET', key, 'routes') ~= args.routes
call('HSET', key, 'instance', args.instance, 'routes', args.routes, 'seen', now, 'until', now + args.online_for)
if call('HGET', key, 'document') ~= ARGV[2] then
  call('HSET', key, 'document', ARGV[2])
end
if args.forget_after then
  call('ZADD', 'departures', now + args.online_for + args.forget_after, args.name)
elseif has_changed then
  call('ZREM', 'departures', args.name)
end
if has_changed then
  gather_routes()
end

local drained = {}
for device in pairs(cjson.decode(args.routes)) do
  if is_drained(args.name .. '/' .. device) then
    table.insert(drained, device)
  end
end
return drained
