-- A worker's heartbeat. Returns those of `args.slots` that are to take no jobs, or nothing if a newer worker has
-- taken the name.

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
end

local has_changed = instance ~= args.instance or call('HGET', key, 'routes') ~= args.routes
call('HSET', key, 'instance', args.instance, 'routes', args.routes, 'seen', now, 'until', now + args.online_for)
if call('HGET', key, 'document') ~= ARGV[2] then
  call('HSET', key, 'document', ARGV[2])
end
if has_changed then
  gather_routes()
end

local drained = {}
for _, slot in ipairs(args.slots) do
  if is_drained(args.name .. '/' .. slot) then
    table.insert(drained, slot)
  end
end
return drained
