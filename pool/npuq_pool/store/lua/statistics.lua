-- The pool's counters and each user's usage, as JSON.

local function numbers(key)
  local flat, fields = call('HGETALL', key), {}
  for position = 1, #flat, 2 do
    fields[flat[position]] = tonumber(flat[position + 1])
  end
  return fields
end

local users = {}
for _, name in ipairs(call('SMEMBERS', 'users')) do
  users[name] = numbers('user:' .. name)
  for _, resource in ipairs({ 'npu', 'emulator' }) do
    users[name]['recent:' .. resource] = 2 ^ (share_of(name, resource) - weigh(1))
  end
end

local states = {}
for _, state in ipairs({ 'queued', 'compiling', 'running', 'done' }) do
  states[state] = call('ZCARD', 'index:state:' .. state)
end

return cjson.encode({ counters = numbers('counters'), depths = numbers('depths'), states = states, users = users })
