-- Wake-ups. An idle slot leaves a Celery message, its bell, which is put on its worker's queue in the same
-- transaction that gives it something to do.

local function is_online(worker)
  return count('worker:' .. worker, 'until') > now
end

local function take_bell(slot)
  local stored = call('HGET', 'bells', slot)
  if not stored then
    return nil
  end
  local bell = cjson.decode(stored)
  call('HDEL', 'bells', slot)
  for _, lane in ipairs(bell.lanes) do
    call('ZREM', 'idle:' .. lane, slot)
  end
  return bell
end

local function leave_bell(slot, bell)
  local stored = cjson.encode(bell)
  if call('HGET', 'bells', slot) ~= stored then
    take_bell(slot)
    call('HSET', 'bells', slot, stored)
    for _, lane in ipairs(bell.lanes) do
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

local function wake(lane, preferred)
  while true do
    local slot = idle_slot(lane, preferred)
    if not slot then
      return
    end
    local bell = take_bell(slot)
    if is_online(worker_of(slot)) then
      redis.call('LPUSH', bell.queue, bell.message)
      return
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
