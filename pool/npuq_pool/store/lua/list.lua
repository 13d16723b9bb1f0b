-- The newest jobs, from the number `args.start` down, that have all of `args.tags`, and the number to go on from.

local jobs = {}
local from = search(args.tags, args.start, function(id)
  if #jobs == args.limit then
    return true
  end
  table.insert(jobs, view(id, args.is_brief))
end)
return { jobs, from }
