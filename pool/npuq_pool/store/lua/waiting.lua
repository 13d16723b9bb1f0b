-- The first waiting jobs, taking from each user's queue in turn, and how many wait in all.

local queues = {}
for _, lane in ipairs(call('HKEYS', 'depths')) do
  for _, user in ipairs(call('ZRANGE', 'turns:' .. lane, 0, args.limit - 1)) do
    table.insert(queues, queue_of(lane, user))
  end
end

local jobs, seen = {}, {}
for rank = 0, args.limit - 1 do
  for _, queue in ipairs(queues) do
    local id = #jobs < args.limit and call('ZRANGE', queue, rank, rank)[1]
    if id and not seen[id] then
      seen[id] = true
      table.insert(jobs, view(id, true))
    end
  end
end
return { jobs, call('ZCARD', 'index:state:queued') }
