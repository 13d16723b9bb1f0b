-- Those of `args.ids` that are done; or the id of one that is not there.

local done = {}
for _, id in ipairs(args.ids) do
  local job = load_job(id)
  if not job then
    return id
  elseif job.state == 'done' then
    table.insert(done, view(id))
  end
end
return done
