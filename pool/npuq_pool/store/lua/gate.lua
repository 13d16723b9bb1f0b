-- Store what a gate made of the jobs `args.ids`. One that was accepted stays so.

write_even_if_full()
for _, id in ipairs(args.ids) do
  local job = load_job(id)
  if job and job.gate ~= 'accepted' then
    job.gate = args.state
    save(job)
  end
end
