-- Deletes guards, which voids every entry of a cache, or of some tags, in constant time.
-- KEYS[1] is any key of the shard.
-- Arguments: cache or tags; remember (ms for which a lagging origin needs to know); channel; sender.
-- Result: true.
local function void(guard, lag_mark)
  call('DEL', guard)
  if a.remember > 0 then call('SET', lag_mark, exact(now), 'PX', a.remember) end
end

if a.cache then
  local cache = SHARD .. a.cache .. ':'
  void(cache .. 'guard', cache .. 'lag')
  call('HSET', cache .. 'meta', 'voided', exact(now))
else
  for _, tag in ipairs(a.tags) do void(SHARD .. '@tag:' .. tag, SHARD .. '@lag:' .. tag) end
  call('SET', SHARD .. '@voided', exact(now))
end
-- Every shard announces: a reader may refill from this one after it heard from another.
publish(a.channel, a.sender, a.cache and 'cleared' or 'tagged', a.cache or '', a.tags or {})
return cmsgpack.pack(true)
