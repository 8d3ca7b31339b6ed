-- Drops generations, which invalidates every entry of some caches, or of some tags, in constant time.
-- Uses: _invalidated.lua _voided.lua
-- KEYS[1] is the shard's `@voided`.
-- Arguments: caches or tags; remember (ms for which a lagging origin needs to know); channel; sender; receipt.
-- Result: true.
local function drop(generation, lag_mark)
  call('DEL', generation)
  if a.remember > 0 then call('SET', lag_mark, exact(now), 'PX', a.remember) end
end

-- Every shard announces: a reader may refill from this one after it heard from another.
for _, name in ipairs(a.caches or {}) do
  local cache = SHARD .. name .. ':'
  drop(cache .. 'guard', cache .. 'lag')
  call('HSET', cache .. 'meta', 'voided', exact(now))
  remember_invalidated('', {name})
  publish(a.channel, a.sender, 'cleared', name, {})
end
if a.tags then
  for _, tag in ipairs(a.tags) do drop(SHARD .. '@tag:' .. tag, SHARD .. '@lag:' .. tag) end
  log_voided(a.tags)
  remember_invalidated('@', a.tags)
  publish(a.channel, a.sender, 'tagged', '', a.tags)
end
give_receipt()
return cmsgpack.pack(true)
