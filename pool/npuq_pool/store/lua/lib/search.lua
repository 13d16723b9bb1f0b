-- Visits the jobs that lie in all the indexes of `tags`, from the number `from` down, until `visit` returns true.
-- Each index skips to where the last one left off, so long runs that cannot match cost one step.
-- Returns the number to go on from, or false at the end.
local function search(tags, from, visit)
  local MAX_STEPS = 2000
  local agreed = 0
  from = from or call('GET', 'sequence') or 0
  for step = 0, MAX_STEPS do
    local entry = call('ZREVRANGEBYSCORE', 'index:' .. tags[step % #tags + 1], from, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if #entry == 0 then
      return false
    end
    local sequence = tonumber(entry[2])
    agreed = sequence == from and agreed + 1 or 1
    from = sequence
    if agreed == #tags then
      if visit(entry[1]) then
        break
      end
      from, agreed = from - 1, 0
    end
  end
  return from
end
