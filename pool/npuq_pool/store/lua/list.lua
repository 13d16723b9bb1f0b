-- The newest jobs, from the number `args.start` down, that lie in all the indexes of `args.tags`.
-- Each index skips to where the last one left off, so long runs that cannot match cost one step.
-- Returns the jobs, and the number to go on from.

local MAX_STEPS = 2000

local jobs, from, agreed = {}, args.start or call('GET', 'sequence') or 0, 0
for step = 0, MAX_STEPS do
  local tag = args.tags[step % #args.tags + 1]
  local entry = call('ZREVRANGEBYSCORE', 'index:' .. tag, from, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if #entry == 0 then
    return { jobs, false }
  end
  local sequence = tonumber(entry[2])
  agreed = sequence == from and agreed + 1 or 1
  from = sequence
  if agreed == #args.tags then
    if #jobs == args.limit then
      break
    end
    table.insert(jobs, view(entry[1]))
    from, agreed = from - 1, 0
  end
end
return { jobs, from }
