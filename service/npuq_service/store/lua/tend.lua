-- Housekeeping: take back lapsed leases, end jobs past their queue timeout, and expire finished ones.
-- Returns the jobs whose leases lapsed, and whether there is more to do.

local BATCH = 200

local function due(key)
  return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, BATCH)
end

write_even_if_full()

-- After a silence, Redis was down or out of reach, and no worker could renew. All get a fresh lease.
local leases = call('ZRANGE', 'leases', 0, -1)
if #leases > 0 then
  local silence = now - (tonumber(call('GET', 'tended')) or 0)
  for _, id in ipairs(silence > args.silence and leases or {}) do
    call('ZADD', 'leases', now + load_job(id).lease.length, id)
  end
  call('SET', 'tended', now)
end

local lapsed = due('leases')
for _, id in ipairs(lapsed) do
  local job = load_job(id)
  call('HINCRBY', 'counters', 'lost_leases', 1)
  retry(job, 'worker ' .. job.lease.slot .. ' was lost')
end

local late = due('deadlines')
for _, id in ipairs(late) do
  local job = load_job(id)
  finish(job, 'service_error', 'No device came free within the queue timeout of ' .. job.queue_timeout / 1000 .. ' s.')
end

local keep_bytes = math.min(args.keep_bytes, memory() * ROOM.finished_jobs)
for _ = 1, BATCH do
  local oldest = load_job(call('LINDEX', 'finished', 0) or '')
  if not oldest or (now - oldest.finished < args.keep and count('counters', 'finished_bytes') <= keep_bytes) then
    return { lapsed, #lapsed == BATCH or #late == BATCH }
  end
  call('LPOP', 'finished')
  delete(oldest)
end
return { lapsed, true }
