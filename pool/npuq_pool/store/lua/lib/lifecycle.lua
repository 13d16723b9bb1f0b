-- Every change of a job's state.
--
--   create ─► queued ─start─► compiling or running ─finish─► done ─► delete
--              │  ▲                   │                       ▲
--              │  └──────requeue──────┘                       │
--              └───────────────────finish─────────────────────┘

-- About what a job's keys and index entries take, beyond their contents.
local JOB_OVERHEAD_BYTES = 2500
-- A finished job with more log and artifacts than this loses them before any job loses its verdict.
local BULKY_BYTES = 4096
-- Charged at the start, so that users take turns on slots that come free together.
local STARTING_FEE_SECONDS = 0.05
local USAGE_SECONDS = 367 * 24 * 3600

local function save(job)
  call('SET', 'job:' .. job.id, cjson.encode(job))
end

local function announce(job)
  redis.call('PUBLISH', 'npuq:changes', job.id .. ' ' .. job.state)
end

local function add_event(job, event)
  call('RPUSH', 'events:' .. job.id, event)
  job.output_bytes = job.output_bytes + #event
end

local function tags_of(job)
  local tags = { 'all', 'user:' .. job.user, 'state:' .. job.state, unpack(job.tags) }
  if job.verdict then
    table.insert(tags, 'verdict:' .. job.verdict)
    table.insert(tags, 'user:' .. job.user .. '/verdict:' .. job.verdict)
  end
  return tags
end

local function index(job)
  for _, tag in ipairs(tags_of(job)) do
    call('ZADD', 'index:' .. tag, job.sequence, job.id)
  end
end

local function set_state(job, state)
  call('ZREM', 'index:state:' .. job.state, job.id)
  call('ZADD', 'index:state:' .. state, job.sequence, job.id)
  job.state = state
end

-- Count a job into (+1) or out of (-1) a byte budget. A bundle counts once, however many jobs hold it.
local function budget(job, step, key, field, bytes)
  local bundle, holder = 'bundle:' .. job.bundle, key .. '/' .. field
  local holders = call('HINCRBY', bundle, holder, step)
  if holders == 0 then
    call('HDEL', bundle, holder)
  end
  if holders == math.max(step, 0) then
    bytes = bytes + call('HSTRLEN', bundle, 'files')
  end
  call('HINCRBY', key, field, step * bytes)
end

local function budget_open(job, step)
  local bytes = JOB_OVERHEAD_BYTES + call('STRLEN', 'spec:' .. job.id)
  budget(job, step, 'user:' .. job.user, 'open_bytes', bytes)
  budget(job, step, 'counters', 'open_bytes', bytes)
end

local function budget_finished(job, step)
  local bytes = call('STRLEN', 'spec:' .. job.id) + call('STRLEN', 'outcome:' .. job.id) + job.output_bytes
  budget(job, step, 'counters', 'finished_bytes', JOB_OVERHEAD_BYTES + bytes)
  if job.output_bytes > BULKY_BYTES then
    call('HINCRBY', 'counters', 'bulky_bytes', step * job.output_bytes)
  end
end

local function wait_in_queue(job)
  enqueue(job)
  save(job)
  for _, lane in ipairs(job.lanes) do
    wake(lane, job.host)
  end
end

local function first_lanes(job)
  return resource_of(job.route) == 'emulator' and { job.route } or { 'rehearse+' .. job.route, 'direct+' .. job.route }
end

local function create(job, spec)
  job.state, job.submitted, job.sequence = 'queued', now, call('INCR', 'sequence')
  job.attempts, job.waited, job.output_bytes = 0, 0, 0
  job.lanes = job.lanes or first_lanes(job)
  call('SET', 'spec:' .. job.id, spec)
  budget_open(job, 1)
  index(job)
  wait_in_queue(job)
end

local function observe_wait(job)
  call('HINCRBY', 'counters', 'wait_ms', job.waited)
  for _, seconds in ipairs(args.wait_buckets) do
    if job.waited <= seconds * 1000 then
      return call('HINCRBY', 'counters', 'wait:' .. seconds, 1)
    end
  end
  call('HINCRBY', 'counters', 'wait:inf', 1)
end

local function start(job, lease)
  local is_rehearsal = lease.resource == 'compiler'
  dequeue(job)
  if not is_rehearsal then
    if job.attempts == 0 then
      observe_wait(job)
    end
    job.attempts = job.attempts + 1
  end
  job.lease, job.started = lease, job.started or now
  lease.began, lease.charged, lease.events = now, now, 0
  set_state(job, is_rehearsal and 'compiling' or 'running')
  add_event(job, 'S' .. job.state .. '\n' .. (is_rehearsal and 'with no device, on ' or 'on ') .. lease.slot)
  add_to_share(job.user, lease.resource, STARTING_FEE_SECONDS)
  call('ZADD', 'leases', now + lease.length, job.id)
  call('HSET', 'claims', lease.slot, job.id)
  save(job)
  announce(job)
end

-- The job, if the caller's fencing token is still that of its lease. Every write of a worker passes through here.
local function held_job()
  local job = load_job(args.id)
  return job and job.lease and job.lease.token == args.token and job
end

local function add_to_usage(user, what, step)
  local key = 'usage:' .. math.floor(now / 3600000)
  if call('HINCRBY', key, user .. '/' .. what, step) == step then
    call('EXPIRE', key, USAGE_SECONDS)
  end
end

local function charge(job)
  local lease = job.lease
  local elapsed = now - lease.charged
  if elapsed > 0 then
    lease.charged = now
    add_to_share(job.user, lease.resource, elapsed / 1000)
    call('HINCRBY', 'user:' .. job.user, 'ms:' .. lease.resource, elapsed)
    add_to_usage(job.user, lease.resource, elapsed)
    call('HINCRBY', 'counters', 'busy_ms:' .. lease.slot, elapsed)
  end
end

local function end_lease(job)
  call('ZREM', 'leases', job.id)
  if call('HGET', 'claims', job.lease.slot) == job.id then
    call('HDEL', 'claims', job.lease.slot)
  end
  job.lease = nil
  if is_at_cap(job.user) then
    wake_for(job.user)
  end
end

-- `summary` is for a verdict that the store gives; a worker's is in its outcome.
local function finish(job, verdict, summary)
  if job.lease then
    end_lease(job)
  else
    dequeue(job)
  end
  set_state(job, 'done')
  job.verdict, job.summary, job.finished = verdict, summary, now
  job.lanes, job.route, job.priority, job.host, job.cancelled, job.sanitized = nil
  index(job)
  budget_finished(job, 1)
  budget_open(job, -1)
  call('HINCRBY', 'user:' .. job.user, 'open', -1)
  call('HINCRBY', 'counters', 'verdict:' .. verdict, 1)
  add_to_usage(job.user, 'jobs', 1)
  call('RPUSH', 'finished', job.id)
  if job.output_bytes > BULKY_BYTES then
    call('RPUSH', 'bulky', job.id)
  end
  save(job)
  announce(job)
end

local function requeue(job, remark)
  if job.cancelled then
    return finish(job, 'cancelled', job.cancelled)
  end
  end_lease(job)
  set_state(job, 'queued')
  call('DEL', 'outcome:' .. job.id)
  add_event(job, 'Squeued\n' .. remark)
  wait_in_queue(job)
  announce(job)
end

local function mark_log(job, what)
  if job.state == 'running' and not job.cancelled then
    add_event(job, 'L\n[npuq] ' .. what .. '. The job runs again.\n')
  end
end

-- The attempt failed through no proven fault of the job. A failed rehearsal is not repeated.
local function retry(job, cause)
  if not job.cancelled and job.attempts >= args.max_attempts then
    return finish(job, 'service_error', 'Gave up after ' .. job.attempts .. ' attempts: ' .. cause .. '.')
  end
  mark_log(job, 'Attempt ' .. job.attempts .. ' ended: ' .. cause)
  job.lanes, job.host = { job.route }, nil
  requeue(job, cause)
end

local function lose(job)
  call('HINCRBY', 'counters', 'lost_leases', 1)
  retry(job, 'worker ' .. job.lease.slot .. ' was lost')
end

local function drop_output(job)
  budget_finished(job, -1)
  call('LREM', 'bulky', 1, job.id)
  call('UNLINK', 'events:' .. job.id)
  call('UNLINK', 'artifacts:' .. job.id)
  job.output_bytes, job.output_expired = 0, true
  budget_finished(job, 1)
  save(job)
end

local function delete(job)
  budget_finished(job, -1)
  call('LREM', 'finished', 1, job.id)
  if job.output_bytes > BULKY_BYTES then
    call('LREM', 'bulky', 1, job.id)
  end
  if call('HLEN', 'bundle:' .. job.bundle) == 1 then
    call('UNLINK', 'bundle:' .. job.bundle)
  end
  for _, tag in ipairs(tags_of(job)) do
    call('ZREM', 'index:' .. tag, job.id)
  end
  for _, part in ipairs({ 'job:', 'spec:', 'outcome:', 'events:', 'artifacts:' }) do
    call('UNLINK', part .. job.id)
  end
end
