-- Record a verdict, if the caller still holds the lease. ARGV[2] is the outcome; the last events follow, and then
-- the contents of each of `args.artifacts`. With `args.wakeup`, the slot is offered for its next job as well.

write_even_if_full()
local job = held_job()
if not job then
  job = load_job(args.id)
  return job and job.finished_by == args.token and 'RECORDED' or 'REFUSED'
end
local slot = job.lease.slot

local last_event = #ARGV - #args.artifacts
add_events(job, 3, last_event)
if #args.artifacts > 0 and not has_room('output', 0) then
  job.lost_artifacts = true
else
  for position, name in ipairs(args.artifacts) do
    call('HSET', 'artifacts:' .. job.id, name, ARGV[last_event + position])
    job.output_bytes = job.output_bytes + #name + #ARGV[last_event + position]
  end
end
call('SET', 'outcome:' .. job.id, ARGV[2])
charge(job)
for counter, step in pairs(args.counts) do
  call('HINCRBY', 'counters', counter, step)
end
table.insert(job.tags, args.tag)
job.attempts, job.finished_by = math.max(job.attempts, 1), args.token
finish(job, args.verdict, args.verdict == 'cancelled' and job.cancelled or nil)
if not args.wakeup then
  return 'RECORDED'
elseif not has_work(slot, args.wakeup, true) then
  return 'STANDING_BY'
end
wake_slot(slot, args.wakeup)
return 'WOKEN'
