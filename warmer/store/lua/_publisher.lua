-- Writes the copies that _published.lua describes. A function, so that a cache that does not publish defines none of this.
local function publisher()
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
    call('ZADD', key, NOW, text)
    call('PEXPIRE', key, ms(longest + 60))
    local expired = call('ZRANGEBYSCORE', key, -now, now - longest - 1, 'LIMIT', 0, 2)
    if #expired == 0 then return end
    call('ZREM', key, unpack(expired))
    if tag == CACHED .. c.name then call('HDEL', PUBLISHED, unpack(expired)) end
  end

  local publishers = {}
  local function list_publisher(name)
    if publishers[name] then return end
    publishers[name] = call('ZADD', SHARD .. '@publishers', 'GT', now + longest + 60, name)
    if call('PTTL', SHARD .. '@publishers') < ms(longest + 60) then call('PEXPIRE', SHARD .. '@publishers', ms(longest + 60)) end
  end

  -- While two definitions share a template, its names are those of the one that was deployed last.
  local owns
  local function owns_names()
    if owns == nil then
      local heard, sharing = 0, {}
      for _, index in ipairs(indexes()) do heard = math.max(heard, index.seen) end
      for _, index in ipairs(indexes()) do
        if index.publish == c.publish and index.app == c.app and index.seen >= heard - LAPSE then sharing[#sharing + 1] = index end
      end
      owns = #sharing == 0 or newest(sharing).definition == c.definition
    end
    return owns
  end

  -- The note has the one definition whose values are published, or else is empty, until a worker has replaced them all.
  local function note_definition()
    local NOTE, own = 'publish:' .. c.app .. ':' .. c.publish, string.sub(redis.sha1hex(c.definition), 1, 12)
    call('HSET', KEYS[1], NOTE, (call('HGET', KEYS[1], NOTE) or own) == own and own or '')
  end

  -- A value that has no body, as an absent one, takes the place of the old one all the same. Anybody can have an
  -- absent key read, so that deletes only what warmer has published.
  local function publish_value(i, slot, tags)
    local text, json, until_ = a.texts[i], a.bodies[i], math.min(served_until(slot), now + c.ttl)
    local name, first = a.names[text], not longest
    if not (name and owns_names()) then return end
    if not json or until_ < now + 0.002 or not inputs_stand(slot) then return published_by[text] and call('DEL', name) end
    call('SET', name, json, 'PXAT', gone_by(until_))
    call('HSET', PUBLISHED, text, cmsgpack.pack({now, false, {{name, c.definition, until_}, unpack(other_names[text] or {})}}))
    if first then
      longest = math.max(c.ttl, tonumber(call('HGET', PUBLISHED, MARKER)) or 0)
      call('HSET', PUBLISHED, MARKER, longest)
      call('PEXPIRE', PUBLISHED, ms(longest + 60))
      list_publisher(c.name)
      note_definition()
    end
    for _, listed in ipairs({{CACHED .. c.name}, tags or {}, tags_needed(slot)}) do
      for _, tag in ipairs(listed) do
        list_published(tag, text)
        local input = string.match(tag, '^(\1[^:]+):')
        if input then list_publisher(input) end
      end
    end
  end

  return {publish = publish_value, owns_names = owns_names, served_until = served_until}
end

