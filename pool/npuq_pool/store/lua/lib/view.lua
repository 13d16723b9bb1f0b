-- A job as Python reads it.

local rivals_by_lane = {}

-- Who waits in a lane, in order of turn, and with how many jobs. Only the first turns count, to bound the work.
local function rivals(lane)
  if not rivals_by_lane[lane] then
    rivals_by_lane[lane] = {}
    for turn, user in ipairs(call('ZRANGE', 'turns:' .. lane, 0, 99)) do
      rivals_by_lane[lane][turn] = { user = user, jobs = call('ZCARD', queue_of(lane, user)) }
    end
  end
  return rivals_by_lane[lane]
end

-- An estimate: it supposes that users take turns, as they do when their jobs are equally long.
local function place_of(job)
  local lane = job.lanes[1]
  local own = call('ZRANK', queue_of(lane, job.user), job.id)
  local place, rounds = own + 1, own + 1
  local goes_first = is_lone(job.user)
  for _, rival in ipairs(rivals(lane)) do
    if rival.user == job.user then
      rounds = own
    elseif not goes_first or rival.jobs == 1 then
      place = place + math.min(rival.jobs, rounds)
    end
  end
  return place
end

local function view(id, is_brief)
  local record = call('GET', 'job:' .. id)
  if not record then
    return false
  end
  local job = cjson.decode(record)
  local spec = is_brief and job.brief or call('GET', 'spec:' .. id)
  return { record, spec, call('GET', 'outcome:' .. id), job.state == 'queued' and place_of(job) }
end
