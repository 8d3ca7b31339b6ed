-- Says that a beat or worker runs one version of the schedule, and tells it of the other versions.
-- KEYS[1] is `@fleet:schedules`: version -> {since, seen, back (since when it is seen without a gap), beat, worker, caches}.
-- Arguments: version; caches; beat (whether this is one); since (as I remember it); forget (versions).
-- Result: {since, whether another version is running, whether a beat runs mine, versions that are long gone,
--   the caches that only those had}.
local LAPSE, GAP, FORGET = 5, 3, 30
even_when_full()
for _, version in ipairs(a.forget) do call('HDEL', KEYS[1], version) end
local versions = pairs_of(call('HGETALL', KEYS[1]))
for version, packed in pairs(versions) do versions[version] = cmsgpack.unpack(packed) end

local mine = versions[a.version] or {seen = 0, beat = 0}
-- A version that is started again, as in a rollback, is the newest. One that was only cut off remembers its age.
if now > mine.seen + GAP then mine.back, mine.since = now, now end
mine.since, mine.seen, mine.caches = math.min(mine.since, a.since or now), now, a.caches
if a.beat then mine.beat = now else mine.worker = now end
versions[a.version] = mine
call('HSET', KEYS[1], a.version, cmsgpack.pack(mine))

local mixed, gone, named, unnamed = false, {}, {}, {}
for version, each in pairs(versions) do
  mixed = mixed or (each ~= mine and now < each.seen + LAPSE)
  if now > math.max(mine.back, each.seen) + FORGET then
    gone[#gone + 1] = version
  else
    for _, name in ipairs(each.caches) do named[name] = true end
  end
end
for _, version in ipairs(gone) do
  for _, name in ipairs(versions[version].caches) do
    if not named[name] then unnamed[#unnamed + 1], named[name] = name, true end
  end
end
return cmsgpack.pack({mine.since, mixed, now < mine.beat + GAP, gone, unnamed})
