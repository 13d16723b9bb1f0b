-- Give a slot its next job, or register its wake-up. A repeated call has the same fencing token, and gets the same job.
-- With `args.only_offers`, a slot that would get a job is sent its wake-up instead.

write_even_if_full()
local slot, lanes = args.lease.slot, args.wakeup.lanes

local job = load_job(call('HGET', 'claims', slot) or '')
local is_repeated = job and job.lease.token == args.lease.token
if not is_repeated and not has_work(slot, args.wakeup, args.is_willing) then
  return false
elseif args.only_offers then
  wake_slot(slot, args.wakeup)
  return true
end

withdraw_wakeup(slot)
if not is_repeated then
  job = next_job(lanes, slot, worker_of(slot))
  start(job, args.lease)
  pass_on(lanes)
end
return { call('GET', 'job:' .. job.id), call('GET', 'spec:' .. job.id), call('HGET', 'bundle:' .. job.bundle, 'files') }
