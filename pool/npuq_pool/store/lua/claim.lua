-- Give a slot its next job, or leave its bell. A repeated call, which has the same token, gets the same job.

write_even_if_full()
local slot, lanes = args.lease.slot, args.bell.lanes

local job = load_job(call('HGET', 'claims', slot) or '')
if not (job and job.lease.token == args.lease.token) then
  if not args.is_willing or is_drained(slot) then
    take_bell(slot)
    pass_on(lanes)
    return false
  end
  job = next_job(lanes, slot, worker_of(slot))
  if not job then
    leave_bell(slot, args.bell)
    return false
  end
  take_bell(slot)
  start(job, args.lease)
  pass_on(lanes)
end
return { call('GET', 'job:' .. job.id), call('GET', 'spec:' .. job.id), call('HGET', 'bundle:' .. job.bundle, 'files') }
