-- The events after the first `args.after`, how many there are in all, and the job unless it is on a slot.

local job = load_job(args.id)
if not job then
  return false
end
local key = 'events:' .. args.id
return { call('LRANGE', key, args.after, args.after + args.limit - 1), call('LLEN', key), not job.lease and view(args.id) }
