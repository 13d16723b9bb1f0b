-- Remove a finished job. Returns its state, or nothing if there is no such job.

write_even_if_full()
local job = load_job(args.id)
if job and job.state == 'done' then
  delete(job)
end
return job and job.state
