-- Ends values at cutovers that no index has opened: those that are stored, and those that will be.
-- Uses: _cache.lua _indexes.lua _entry.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua
-- Keys: v:{texts}
-- Arguments: instants; linger (seconds that a load may take); texts; all (every key of the cache will be given, page by page);
--   spare_stored (only values that are loaded from now on end).
-- Result: true.
local texts, members = a.texts, {}
need_always(CUTOFFS)
for _, instant in ipairs(a.instants) do need_always(cutoff_keys(exact(instant))) end
if #texts > 0 and not a.spare_stored then
  need_schedules()
  need_dependents(texts)
  need_published(texts)
end
if lacking then return lacking end

even_when_full()
for i, text in ipairs(a.all and {MARKER} or texts) do members[2 * i - 1], members[2 * i] = text, 1 end
call('ZREMRANGEBYSCORE', CUTOFFS, 0, now)
for _, instant in ipairs(a.instants) do
  local ends_at = math.max(instant, now) + a.linger
  call('ZADD', CUTOFFS, ends_at, exact(instant))
  call('HSET', cutoff_keys(exact(instant)), unpack(members))
  call('PEXPIREAT', cutoff_keys(exact(instant)), ms(ends_at))
end
call('PEXPIREAT', CUTOFFS, ms(tonumber(call('ZRANGE', CUTOFFS, -1, -1, 'WITHSCORES')[2])))
if a.spare_stored or #texts == 0 then return cmsgpack.pack(true) end

local changed, soonest = {}, math.huge
for i, raw in ipairs(call('MGET', unpack(prefixed(CACHE .. 'v:', texts)))) do
  local slots, first = parse(raw), math.huge
  for _, instant in ipairs(a.instants) do
    for _, slot in ipairs(slots) do
      if cut(slot, instant) then first = math.min(first, math.max(now, instant)) end
    end
    cut_published(texts[i], slots, instant)
  end
  if first < math.huge then
    rewrite(texts[i], slots)
    changed[#changed + 1], soonest = texts[i], math.min(soonest, first)
    for _, index in ipairs(indexes()) do call('ZADD', index.prefix .. 'due', 'XX', 'LT', exact(first), texts[i]) end
  end
end
if #changed > 0 then
  outdate_dependents(changed, {at = now, deadline = soonest, soft = true}, true)
  announce('changed', changed)
end
return cmsgpack.pack(true)
