-- Drain, resume or forget a worker, or one of its devices. Returns false if there is no such thing.

write_even_if_full()
local routes = call('HGET', 'worker:' .. args.worker, 'routes')
if not routes or (args.device and not cjson.decode(routes)[args.device]) then
  return false
end
local target = args.device and args.worker .. '/' .. args.device or args.worker

if args.action == 'drain' then
  call('SADD', 'drained', target)
elseif args.device and args.action == 'resume' then
  if call('SREM', 'drained', args.worker) == 1 then -- the worker's other devices stay drained
    for device in pairs(cjson.decode(routes)) do
      call('SADD', 'drained', args.worker .. '/' .. device)
    end
  end
  call('SREM', 'drained', target)
  call('SREM', 'forgotten', target)
elseif args.device then
  call('SADD', 'forgotten', target)
elseif args.action == 'forget' then
  forget(target)
else
  remove_from('drained', target)
  remove_from('forgotten', target)
end
gather_routes()
return true
