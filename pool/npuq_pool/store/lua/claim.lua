-- Give a slot its next job, or register its wake-up. A repeated call has the same fencing token, and gets the same job.

write_even_if_full()
local slot, lanes = args.lease.slot, args.wakeup.lanes

local job = load_job(call('HGET', 'claims', slot) or '')
if not (job and job.lease.token == args.lease.token) then
  if not args.is_willing or is_drained(slot) then
    withdraw_wakeup(slot)
    pass_on(lanes)
    return false
  end
  job = next_job(lanes, slot, worker_of(slot))
  if not job then
    register_wakeup(slot, args.wakeup)
    return false
  end
  withdraw_wakeup(slot)
  start(job, args.lease)
  pass_on(lanes)
end
return { call('GET', 'job:' .. job.id), call('GET', 'spec:' .. job.id), call('HGET', 'bundle:' .. job.bundle, 'files') }
