-- Wake-ups. An idle slot leaves a Celery message, which is put on its worker's queue in the same
-- transaction that gives it something to do.

local function is_online(worker)
  return count('worker:' .. worker, 'until') > now
end

local function withdraw_wakeup(slot)
  local stored = call('HGET', 'bells', slot)
  if not stored then
    return nil
  end
  local wakeup = cjson.decode(stored)
  call('HDEL', 'bells', slot)
  for _, lane in ipairs(wakeup.lanes) do
    call('ZREM', 'idle:' .. lane, slot)
  end
  return wakeup
end

local function register_wakeup(slot, wakeup)
  local stored = cjson.encode(wakeup)
  if call('HGET', 'bells', slot) ~= stored then
    withdraw_wakeup(slot)
    call('HSET', 'bells', slot, stored)
    for _, lane in ipairs(wakeup.lanes) do
      call('ZADD', 'idle:' .. lane, now, slot)
    end
  end
end

-- The preferred worker's, else the one that ran a job last, whose sandbox is warm.
local function idle_slot(lane, preferred)
  local slots = call('ZREVRANGE', 'idle:' .. lane, 0, preferred and -1 or 0)
  for _, slot in ipairs(slots) do
    if worker_of(slot) == preferred then
      return slot
    end
  end
  return slots[1]
end

-- A worker that has stopped listening needs no more than one for each slot.
local function send(wakeup)
  if redis.call('LPUSH', wakeup.queue, wakeup.message) > 256 then
    redis.call('LTRIM', wakeup.queue, 0, 255)
  end
end

local function wake_slot(slot, wakeup)
  withdraw_wakeup(slot)
  send(wakeup)
end

local function wake(lane, preferred)
  while true do
    local slot = idle_slot(lane, preferred)
    if not slot then
      return
    end
    local wakeup = withdraw_wakeup(slot)
    if is_online(worker_of(slot)) then
      return send(wakeup)
    end
  end
end

-- For a user whose cap may have held jobs back.
local function wake_for(user)
  for _, lane in ipairs(call('HKEYS', 'depths')) do
    if call('EXISTS', queue_of(lane, user)) == 1 then
      wake(lane)
    end
  end
end

-- A slot may have been woken for a job that it will not take, so it wakes another wherever jobs are left.
local function pass_on(lanes)
  for _, lane in ipairs(lanes) do
    if call('HEXISTS', 'depths', lane) == 1 then
      wake(lane)
    end
  end
end
