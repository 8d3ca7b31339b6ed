-- Plain copies of values, under names that the schedule chooses. `published` has the names of each key, so that a
-- process with another schedule can end them too, and under MARKER the longest ttl. `published:<tag>` lists the keys
-- that have a tag, as in _generations.lua, by when they were published. `@publishers` lists the caches.
-- Arguments: names (key -> its name); bodies (for each key, or false). The caller adds their keys; see shards.py.
-- Keys: published @publishers
local PUBLISHED = CACHE .. 'published'

local published_as = {}
local function need_published(texts)
  local recorded = call('EXISTS', PUBLISHED) == 1 and call('HMGET', PUBLISHED, unpack(texts))
  for i, text in ipairs((a.names or recorded) and texts or {}) do
    local own = a.names and a.names[text]
    local names = {own}
    for _, name in ipairs(recorded and recorded[i] and cmsgpack.unpack(recorded[i]) or {}) do
      if name ~= own then names[#names + 1] = name end
    end
    for _, name in ipairs(names) do need(name) end
    published_as[text] = names[1] and names
  end
end

local function end_published(text, instant)
  for _, name in ipairs(published_as[text] or {}) do end_by(name, instant) end
end

-- At a cutover, unless a value from after it is in force.
local function cut_published(text, slots, instant)
  for _, slot in ipairs(slots) do
    if slot.as_of >= instant and not hidden(slot) then return end
  end
  end_published(text, instant)
end

local function served_until(slot)
  if has(slot, OUTDATED) then return slot.expires_at + slot.margin end
  return has(slot, SOFTENED) and 0 or slot.expires_at
end

local function inputs_stand(slot)
  for _, needed in ipairs(slot.needs > 0 and cmsgpack.unpack(sub(body(slot), -slot.needs)) or {}) do
    if call('GET', generation_key(needed[2])) ~= needed[3] then return false end
  end
  return true
end

-- A list loses a few of its expired keys for each one that it gains.
local longest
local function list_published(tag, text)
  local key = PUBLISHED .. ':' .. tag
  call('ZADD', key, exact(now), text)
  call('PEXPIRE', key, ms(longest + 60))
  local expired = call('ZRANGEBYSCORE', key, -now, now - longest - 1, 'LIMIT', 0, 2)
  if #expired == 0 then return end
  call('ZREM', key, unpack(expired))
  if tag == CACHED .. c.name then call('HDEL', PUBLISHED, unpack(expired)) end
end

-- A value that has no body, as an absent one, takes the place of the old one all the same.
local function publish_value(i, slot, tags)
  local text, json, until_ = a.texts[i], a.bodies[i], math.min(served_until(slot), now + c.ttl)
  if not json or until_ < now + 0.002 or not inputs_stand(slot) then return end_published(text, 0) end
  local names, first = published_as[text], not longest
  call('SET', names[1], json, 'PXAT', gone_by(until_))
  -- Another schedule's name, in a deploy, must not keep an older value.
  for other = 2, #names do call('SET', names[other], json, 'XX', 'KEEPTTL') end
  call('HSET', PUBLISHED, text, cmsgpack.pack(names))
  if first then
    longest = math.max(c.ttl, tonumber(call('HGET', PUBLISHED, MARKER)) or 0)
    call('HSET', PUBLISHED, MARKER, longest)
    call('PEXPIRE', PUBLISHED, ms(longest + 60))
    call('ZADD', SHARD .. '@publishers', now + longest + 60, c.name)
    call('PEXPIREAT', SHARD .. '@publishers', ms(tonumber(call('ZRANGE', SHARD .. '@publishers', -1, -1, 'WITHSCORES')[2])))
  end
  for _, listed in ipairs({{CACHED .. c.name}, tags or {}, tags_needed(slot)}) do
    for _, tag in ipairs(listed) do list_published(tag, text) end
  end
end

