-- Extend a lease. ARGV[2] is the outcome so far, if it has changed, and new events follow.

write_even_if_full()
local job = held_job()
if not job then
  return 'lost'
end
call('ZADD', 'leases', now + job.lease.length, job.id)
charge(job)
if ARGV[2] ~= '' and has_room('output', 0) then
  call('SET', 'outcome:' .. job.id, ARGV[2])
end
add_events(job, 3, #ARGV)
save(job)
if #ARGV > 2 then
  announce(job)
end
return job.cancelled and 'cancelled' or 'held'
