-- Store a token under its digest. With `args.if_present`, only one that has not been revoked meanwhile.

write_even_if_full()
if not args.if_present or call('HEXISTS', 'tokens', args.digest) == 1 then
  call('SETNX', 'format', FORMAT)
  call('HSET', 'tokens', args.digest, ARGV[2])
end
