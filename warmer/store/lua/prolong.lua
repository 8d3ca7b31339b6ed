-- Keeps the generations of some keys' tags from expiring while those keys are being loaded.
-- Uses: _cache.lua _entry.lua
-- Arguments: tags (for each key); life (seconds).
-- Result: true.
for _, tags in ipairs(a.tags) do prolong_generations(tags, now + a.life) end
return cmsgpack.pack(true)
