-- What every script starts with. ARGV[1] is a JSON object of arguments; the rest of ARGV are blobs.
--
-- The keys, all under `npuq:`:
--   format                      the version of this layout
--   job:ID                      JSON: the job's record, whose `state` only lifecycle.lua changes
--   spec:ID, outcome:ID         what was asked, and what came of it; opaque here
--   events:ID                   list: an event's id is its position
--   artifacts:ID                hash: name -> compressed bytes
--   bundle:HASH                 hash: the files, and how many jobs hold them
--   index:TAG                   sorted set: jobs in order of submission, for listing
--   finished, bulky             lists: jobs in order of finishing, and those of them with much output, for expiry
--   queue:LANE/USER             sorted set: one user's waiting jobs
--   turns:LANE, lone:LANE       sorted sets: the users who wait there, and those with just one job
--   jumped                      set: the slots whose last job went out of turn
--   depths                      hash: lane -> waiting jobs
--   leases, deadlines           sorted sets: when a lease, or a queue timeout, runs out
--   claims                      hash: slot -> the job that it runs
--   idle:LANE, bells            the slots that wait for work, and each one's wake-up message
--   worker:NAME, workers        what each worker advertises
--   departures                  sorted set: when each worker that asked for that is forgotten, unless heard again
--   routes, drained, forgotten  sets
--   user:NAME, users            each user's counts, bytes, device time, weight and cap
--   usage:HOUR                  hash: USER/RESOURCE -> milliseconds, and USER/jobs, in that hour since 1970
--   tokens, counters            hashes
--   idempotency:USER/KEY        JSON: the jobs that a request made
--   baseline:TAG                exists while that label serves as a baseline
--   serving:TAG/TAG             hash: for a label and a path, the job that each kernel's gate last rested on
--   sequence, tended            the last job's number; when housekeeping last ran

local args = cjson.decode(ARGV[1])

local function call(command, key, ...)
  return redis.call(command, 'npuq:' .. key, ...)
end

local format = call('GET', 'format')
if format and format ~= FORMAT then
  return redis.error_reply('FORMAT ' .. format)
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function count(key, field)
  return tonumber(call('HGET', key, field)) or 0
end

local function first(key, is_skipped)
  for rank = 0, math.huge do
    local entry = call('ZRANGE', key, rank, rank, 'WITHSCORES')
    if not (entry[1] and is_skipped and is_skipped(entry[1])) then
      return entry[1], tonumber(entry[2])
    end
  end
end

-- A slot is `WORKER/DEVICE`.
local function worker_of(slot)
  return string.match(slot, '^[^/]*')
end

local function load_job(id)
  local record = call('GET', 'job:' .. id)
  return record and cjson.decode(record)
end

-- A full Redis refuses a script only at its first write, and never refuses a delete.
local function write_even_if_full()
  call('DEL', 'nothing')
end

-- Redis's memory limit, and how much is in use. One that has none, or will not say, leaves only our own budgets.
local function memory()
  local info = redis.pcall('INFO', 'memory')
  local function field(name)
    return type(info) == 'string' and tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0
  end
  return field('maxmemory') > 0 and field('maxmemory') or math.huge, field('used_memory')
end

-- The shares of that limit at which things stop being stored, so that leases and verdicts always have room.
local ROOM = { finished_jobs = 0.4, new_jobs = 0.7, output = 0.85 }

local function has_room(purpose, bytes)
  local limit, used = memory()
  return used + bytes <= limit * ROOM[purpose]
end
