-- What a worker sends while it holds a lease.

-- Append the events in ARGV[from..to]. `args.sent` says how many came before them, so a repeated call adds none.
local function add_events(job, from, to)
  local room = nil
  for position = from + math.max(job.lease.events - args.sent, 0), to do
    local event = ARGV[position]
    if string.sub(event, 1, 1) == 'L' and room == nil then
      room = has_room('output', 0)
    end
    if room or string.sub(event, 1, 1) ~= 'L' then
      add_event(job, event)
    else
      job.lost_log = true
    end
    job.lease.events = job.lease.events + 1
  end
end
