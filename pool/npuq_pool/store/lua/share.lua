-- Set a user's weight and cap, where given. A cap of 0 is none.

write_even_if_full()
local key = 'user:' .. args.user
call('SADD', 'users', args.user)
for _, field in ipairs({ 'open', 'waiting' }) do
  call('HSETNX', key, field, 0)
end
if args.weight then
  call('HSET', key, 'weight', args.weight)
end
if args.max_running == 0 then
  call('HDEL', key, 'max_running')
elseif args.max_running then
  call('HSET', key, 'max_running', args.max_running)
end
wake_for(args.user)
