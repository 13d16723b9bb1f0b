-- What the pool's devices can serve, online or not.

local function is_drained(slot)
  return call('SISMEMBER', 'drained', worker_of(slot)) == 1
    or call('SISMEMBER', 'drained', slot) == 1
    or call('SISMEMBER', 'forgotten', slot) == 1
end

local function gather_routes()
  call('DEL', 'routes')
  for _, worker in ipairs(call('SMEMBERS', 'workers')) do
    for device, routes in pairs(cjson.decode(call('HGET', 'worker:' .. worker, 'routes'))) do
      if call('SISMEMBER', 'forgotten', worker .. '/' .. device) == 0 then
        for _, route in ipairs(routes) do
          call('SADD', 'routes', route)
        end
      end
    end
  end
end

-- Remove a worker, and its slots, from a set.
local function remove_from(set, worker)
  for _, member in ipairs(call('SMEMBERS', set)) do
    if worker_of(member) == worker then
      call('SREM', set, member)
    end
  end
end

local function forget(worker)
  for _, set in ipairs({ 'drained', 'forgotten', 'jumped', 'workers' }) do
    remove_from(set, worker)
  end
  for _, slot in ipairs(call('HKEYS', 'bells')) do
    if worker_of(slot) == worker then
      withdraw_wakeup(slot)
    end
  end
  call('ZREM', 'departures', worker)
  call('DEL', 'worker:' .. worker)
  call('DEL', 'tasks:' .. worker)
end

-- Whether a job waits for this slot. If none does, a willing slot is woken when one arrives.
local function has_work(slot, wakeup, is_willing)
  if not is_willing or is_drained(slot) then
    withdraw_wakeup(slot)
    pass_on(wakeup.lanes)
  elseif first_in_turn(wakeup.lanes, 'turns:') then
    return true
  else
    register_wakeup(slot, wakeup)
  end
  return false
end
