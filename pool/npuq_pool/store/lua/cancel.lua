-- A waiting job ends now. A started one ends when its worker has stopped it, or has lost it.

write_even_if_full()
local job = load_job(args.id)
if job and job.state == 'queued' then
  finish(job, 'cancelled', args.summary)
elseif job and job.lease and not job.cancelled then
  job.cancelled = args.summary
  save(job)
  redis.call('PUBLISH', 'npuq:cancels', job.id)
end
return view(args.id)
