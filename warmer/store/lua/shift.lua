-- Spreads one page of the kept keys that are due in one stretch of time over another.
-- Uses: _cache.lua _indexes.lua _entry.lua
-- Arguments: revision; from and to (the due times to move); begins_at and ends_at (where to); size;
--   margin (if given, no key is put off past the reload that its value needs, or past its stale window).
-- Result: whether there may be more.
local index = own_index()
if not index then return cmsgpack.pack(false) end
local DUE = index.prefix .. 'due'
if not need_always(DUE) then return lacking end
local due, texts = call('ZRANGEBYSCORE', DUE, exact(a.from), '(' .. exact(a.to), 'LIMIT', 0, a.size), {}
for _, text in ipairs(due) do
  if not a.margin or would_like(CACHE .. 'v:' .. text) then texts[#texts + 1] = text end
end
if lacking then return lacking end
even_when_full()

local function latest(text)
  local last = a.begins_at
  for _, slot in ipairs(parse(call('GET', CACHE .. 'v:' .. text))) do
    if slot.definition == c.definition and not has(slot, HARD + ABSENT) then
      last = slot.expires_at > a.begins_at and slot.expires_at - a.margin or slot.expires_at + c.stale
    end
  end
  return math.max(a.begins_at, math.min(last, a.ends_at))
end

-- The times are pinned, or the first key would take the others along. They are few, so that batches fill.
for _, text in ipairs(texts) do
  local place = tonumber(sub(redis.sha1hex(text), 1, 2), 16) / 256
  local at = a.begins_at + place * ((a.margin and latest(text) or a.ends_at) - a.begins_at)
  call('ZADD', DUE, 'XX', exact(math.ceil(at * 1024) / 1024), text)
end
return cmsgpack.pack(#due == a.size or #texts < #due)
