-- About `args.bytes` of the events after the first `args.after`, how many there are in all, and the job's state.
-- The job itself comes too if it waits, or if it is done and those events are its last.

local job = load_job(args.id)
if not job then
  return false
end
local key, events, room = 'events:' .. args.id, {}, args.bytes
local total = call('LLEN', key)
while room > 0 and #events < args.limit and args.after + #events < total do
  table.insert(events, call('LINDEX', key, args.after + #events))
  room = room - #events[#events]
end
return { events, total, job.state, not job.lease and args.after + #events >= total and view(args.id) }
