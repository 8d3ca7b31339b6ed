-- Plain copies of values, under names that the schedule chooses. `published` has a record for each key, so that a
-- process with another schedule can end them too, and under MARKER the longest ttl. A record is {when the key was last
-- published, whether a sweep has shortened its life since, {name, definition, expiry} for each of its names}.
-- `published:<tag>` lists the keys that have a tag, as in _generations.lua, by when they were published.
-- `@publishers` lists the caches that publish, and by their tags those whose keys a published value was built on.
-- Arguments: names (key -> its name); bodies (for each key, or false). The caller adds their keys; see shards.py.
-- Keys: published @publishers
local PUBLISHED = CACHE .. 'published'

-- For each key: the definition that last published under its name, and the names that other schedules have given it.
local published_by, other_names = {}, {}
local function need_published(texts)
  for _, text in ipairs(a.names and texts or {}) do
    -- A key of another type is somebody else's.
    if a.names[text] and type(redis.pcall('STRLEN', a.names[text])) == 'table' then a.names[text] = nil end
  end
  if call('EXISTS', PUBLISHED) == 0 then return end
  for i, record in ipairs(call('HMGET', PUBLISHED, unpack(texts))) do
    local text = texts[i]
    for _, named in ipairs(record and cmsgpack.unpack(record)[3] or {}) do
      if named[3] > now and named[1] == (a.names and a.names[text]) then
        published_by[text] = named[2]
      elseif named[3] > now then
        need(named[1])
        other_names[text] = {named, unpack(other_names[text] or {})}
      end
    end
  end
end

local function end_published(text, instant)
  if a.names and a.names[text] then end_by(a.names[text], instant) end
  for _, named in ipairs(other_names[text] or {}) do end_by(named[1], instant) end
end

-- A value has changed, and another schedule's name must not keep the old one. Returns whether there was one.
local function end_other_names(text)
  local kept = {}
  for _, named in ipairs(other_names[text] or {}) do
    if named[2] == c.definition then call('DEL', named[1]) else kept[#kept + 1] = named end
  end
  local ended = #kept < #(other_names[text] or {})
  other_names[text] = kept
  return ended
end

-- At a cutover, unless a value from after it is in force.
local function cut_published(text, slots, instant)
  for _, slot in ipairs(slots) do
    if slot.as_of >= instant and not hidden(slot) then return end
  end
  end_published(text, instant)
end

