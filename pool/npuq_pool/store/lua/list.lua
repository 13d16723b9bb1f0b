-- The newest jobs, from the number `args.start` down, that have all of `args.tags`, and the number to go on from.
-- `args.parts` holds texts that a job's user and path must contain, and that its commit must start with.

local function contains(text, part)
  return string.find(string.lower(text), string.lower(part), 1, true)
end

local function has_parts(id)
  local job, parts = load_job(id), args.parts
  local spec = (parts.path or parts.commit) and cjson.decode(job.brief or call('GET', 'spec:' .. id))
  return (not parts.user or contains(job.user, parts.user))
    and (not parts.path or contains(spec.path, parts.path))
    and (not parts.commit or contains(spec.labels and spec.labels.commit or '', parts.commit) == 1)
end

local jobs = {}
local from = search(args.tags, args.start, function(id)
  if #jobs == args.limit then
    return true
  end
  if not next(args.parts) or has_parts(id) then
    table.insert(jobs, view(id, args.is_brief))
  end
end)
return { jobs, from }
