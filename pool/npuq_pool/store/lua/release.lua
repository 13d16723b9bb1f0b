-- Hand a job back to the queue, if the caller still holds the lease. The last events are in ARGV.

write_even_if_full()
local job = held_job()
if not job then
  return false
end
add_events(job, 2, #ARGV)
charge(job)
if args.why == 'failed' then
  retry(job, args.remark)
  return true
end
if args.why == 'rehearsed' then
  job.lanes, job.host, job.rehearsed = { job.route }, worker_of(job.lease.slot), now - job.lease.began
elseif job.state == 'running' then
  job.attempts = job.attempts - 1
end
if args.why == 'interrupted' then
  mark_log(job, 'Interrupted: ' .. args.remark)
end
if args.why == 'sanitized' then
  job.lanes, job.sanitized = first_lanes(job), args.sanitized
end
requeue(job, args.remark)
return true
