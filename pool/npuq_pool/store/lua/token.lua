-- Remove the token of this name, or add one if the name is free. Returns whether that was done.

write_even_if_full()
local tokens = call('HGETALL', 'tokens')
for position = 1, #tokens, 2 do
  if cjson.decode(tokens[position + 1]).name == args.name then
    if args.digest then
      return args.digest == tokens[position] -- a repeated call
    end
    return call('HDEL', 'tokens', tokens[position])
  end
end
if not args.digest then
  return false
end
call('SETNX', 'format', FORMAT)
return call('HSET', 'tokens', args.digest, ARGV[2])
