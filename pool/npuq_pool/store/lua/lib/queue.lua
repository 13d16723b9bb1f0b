-- The fair queue. Jobs wait in lanes, and a slot serves several lanes.
--
-- An emulated job waits in the lane `emulator`. An NPU job first waits in both `rehearse+ROUTE`, which compile slots
-- serve, and `direct+ROUTE`, which the devices that cannot rehearse serve. Once rehearsed it waits in `ROUTE`.
-- One that is to be sanitized waits in the emulator's lane before all that.

local HALF_LIFE_MS = 10 * 60 * 1000
-- A job rehearsed on one host lets this many others go first on the rest, so that it may find its build cache.
local PATIENCE = 4

local function queue_of(lane, user)
  return 'queue:' .. lane .. '/' .. user
end

-- Time on one resource (`npu`, `emulator` or `compiler`) does not count against a user on another.
local function resource_of(lane)
  if string.match(lane, '^emulator') then
    return 'emulator'
  end
  return string.match(lane, '^rehearse%+') and 'compiler' or 'npu'
end

-- A share is log2 of a user's seconds, each weighted by 2^(its time / half life). Old use fades against new
-- without any stored number being touched.
local function weigh(seconds)
  return math.log(seconds) / math.log(2) + now / HALF_LIFE_MS
end

local function share_of(user, resource)
  return tonumber(call('HGET', 'user:' .. user, 'share:' .. resource)) or weigh(1e-6)
end

local function add_to_share(user, resource, seconds)
  local weight = tonumber(call('HGET', 'user:' .. user, 'weight')) or 1
  local old, new = share_of(user, resource), weigh(seconds / weight)
  local share = math.max(old, new) + math.log(1 + 2 ^ -math.abs(old - new)) / math.log(2)
  call('HSET', 'user:' .. user, 'share:' .. resource, share)
  for _, lane in ipairs(call('HKEYS', 'depths')) do
    if resource_of(lane) == resource then
      call('ZADD', 'turns:' .. lane, 'XX', share, user)
    end
  end
end

local function is_lone(user)
  return count('user:' .. user, 'open') == 1
end

local function is_at_cap(user)
  local fields = call('HMGET', 'user:' .. user, 'max_running', 'open', 'waiting')
  return fields[1] and (fields[2] or 0) - (fields[3] or 0) >= tonumber(fields[1])
end

local function enqueue(job)
  job.queued = now
  for _, lane in ipairs(job.lanes) do
    call('ZADD', queue_of(lane, job.user), job.sequence - job.priority * 2 ^ 40, job.id)
    call('ZADD', 'turns:' .. lane, 'NX', share_of(job.user, resource_of(lane)), job.user)
    call('HINCRBY', 'depths', lane, 1)
    if is_lone(job.user) then
      call('ZADD', 'lone:' .. lane, 'NX', now, job.user)
    end
  end
  call('HINCRBY', 'user:' .. job.user, 'waiting', 1)
  if job.queue_timeout then
    call('ZADD', 'deadlines', now + job.queue_timeout - job.waited, job.id)
  end
end

local function dequeue(job)
  job.waited = job.waited + now - job.queued
  job.queued = nil
  for _, lane in ipairs(job.lanes) do
    call('ZREM', queue_of(lane, job.user), job.id)
    if call('EXISTS', queue_of(lane, job.user)) == 0 then
      call('ZREM', 'turns:' .. lane, job.user)
      call('ZREM', 'lone:' .. lane, job.user)
    end
    if call('HINCRBY', 'depths', lane, -1) == 0 then
      call('HDEL', 'depths', lane)
    end
  end
  call('HINCRBY', 'user:' .. job.user, 'waiting', -1)
  call('ZREM', 'deadlines', job.id)
end

-- The member with the lowest score in any lane's sorted set, and that lane.
local function lowest(lanes, key_of, is_skipped)
  local best, best_score, best_lane
  for _, lane in ipairs(lanes) do
    local member, score = first(key_of(lane), is_skipped)
    if member and (not best or score < best_score) then
      best, best_score, best_lane = member, score, lane
    end
  end
  return best, best_lane
end

local function first_in_turn(lanes, prefix)
  return lowest(lanes, function(lane) return prefix .. lane end, is_at_cap)
end

local function longest_waiting_lone_user(lanes)
  while true do
    local user, lane = first_in_turn(lanes, 'lone:')
    if not user or is_lone(user) then
      return user
    end
    call('ZREM', 'lone:' .. lane, user)
  end
end

-- The user with the least recent device time goes next. Someone with a single job may go before them, whatever
-- they have used, but not twice running on one slot: that would let a few such users starve the rest.
local function next_user(lanes, slot)
  local user = first_in_turn(lanes, 'turns:')
  if call('SREM', 'jumped', slot) == 1 or is_lone(user) then
    return user
  end
  local lone = longest_waiting_lone_user(lanes)
  if lone then
    call('SADD', 'jumped', slot)
  end
  return lone or user
end

local function next_job(lanes, slot, worker)
  local user = next_user(lanes, slot)
  local id, lane = lowest(lanes, function(lane) return queue_of(lane, user) end)
  local head = load_job(id)
  if head.host and head.host ~= worker and (head.passed_over or 0) < PATIENCE then
    for _, other_id in ipairs(call('ZRANGE', queue_of(lane, user), 1, PATIENCE)) do
      local other = load_job(other_id)
      if other.host == worker and other.priority == head.priority then
        head.passed_over = (head.passed_over or 0) + 1
        call('SET', 'job:' .. head.id, cjson.encode(head))
        return other
      end
    end
  end
  return head
end
