-- Ends generations, which invalidates every entry of some caches, or of some tags, in constant time.
-- Uses: _generations.lua _invalidated.lua _voided.lua _receipts.lua
-- KEYS[1] is the shard's `@voided`.
-- Keys: {caches}:guard {caches}:meta {caches}:lag {caches}:unannounced @was:\x01{caches}
-- Keys: @tag:{tags} @was:{tags} @lag:{tags} @tag:\x02 @was:\x02
-- Arguments: caches or tags; grace ({soft, within}); remember (ms for which a lagging origin needs to know);
--   channel; sender.
-- Result: {true, the tags whose published keys are to be swept}, or false if the write was overtaken.
if overtaken then return cmsgpack.pack(false) end
if lacking then return lacking end
even_when_full()
local mark = mark_of(a.grace)
local function note_for_lag(key)
  if a.remember > 0 then call('SET', key, NOW, 'PX', a.remember) end
end

-- Every shard announces: a reader may refill from this one after it heard from another.
for _, name in ipairs(a.caches or {}) do
  local cache, tags = SHARD .. name .. ':', {CACHED .. name}
  if #with_generations(tags) > 0 then
    end_generations(tags, mark)
    log_voided(tags)
  end
  note_for_lag(cache .. 'lag')
  call('HSET', cache .. 'meta', 'voided', NOW)
  call('DEL', cache .. 'unannounced')
  remember_invalidated(tags, mark)
  sweep_later(tags, mark)
  publish(a.channel, a.sender, 'cleared', name, {}, a.grace)
end
if a.tags then
  local tags = {EVERY_TAG, unpack(a.tags)}
  for _, tag in ipairs(a.tags) do note_for_lag(SHARD .. '@lag:' .. tag) end
  local ended = with_generations(tags)
  end_generations(ended, mark)
  log_voided(ended[1] == EVERY_TAG and tags or a.tags)
  remember_invalidated(tags, mark)
  sweep_later(tags, mark)
  publish(a.channel, a.sender, 'tagged', '', a.tags, a.grace)
end
give_receipt()
return cmsgpack.pack({true, unswept})
