-- All that is known of the workers, as JSON.

local workers = {}
for _, name in ipairs(call('SMEMBERS', 'workers')) do
  local worker = call('HMGET', 'worker:' .. name, 'document', 'seen', 'routes')
  local devices = {}
  for device in pairs(cjson.decode(worker[3])) do
    local slot = name .. '/' .. device
    if call('SISMEMBER', 'forgotten', slot) == 0 then
      devices[device] = { job = call('HGET', 'claims', slot) or nil, is_drained = is_drained(slot) }
    end
  end
  workers[name] = { document = worker[1], seen = tonumber(worker[2]), online = is_online(name), devices = devices }
end
return cjson.encode(workers)
