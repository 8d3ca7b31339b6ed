-- The entry format of entry.py, its generations, and the deadlines that cut a value's life short.
-- Keys: @tag:{tags}
local VERSION, HEADER, HEADER_SIZE = '\1', '>c6c8BdddfBI4', 48
local WITH_DEPENDENCIES = '\2'
local ABSENT, STAGED, HARD, SOFTENED, LAGGED, APART, SHORT, OUTDATED = 1, 2, 4, 8, 16, 32, 64, 128

local function has(slot, flag) return bit.band(slot.flags, flag) ~= 0 end

-- An unreadable string has no slots. A slot's body stays in `raw` until it is needed.
local function parse(raw)
  local slots = {}
  local version = raw and string.byte(raw)
  if version ~= 1 and version ~= 2 then return slots end
  local at, header = 2, HEADER_SIZE + (version == 2 and 4 or 0)
  while at <= #raw do
    if at + header - 1 > #raw then return {} end
    local definition, stamp, flags, loaded_at, as_of, expires_at, margin, etag, size = struct.unpack(HEADER, raw, at)
    local first, needs = at + header, version == 2 and struct.unpack('>I4', raw, at + HEADER_SIZE) or 0
    at = first + etag + size + needs
    if at - 1 > #raw then return {} end
    slots[#slots + 1] = {
      definition = definition, stamp = stamp, flags = flags, loaded_at = loaded_at, as_of = as_of,
      expires_at = expires_at, margin = margin, etag = etag, size = size, needs = needs, raw = raw, first = first,
    }
  end
  return slots
end

-- Nearly every string is exactly one slot, and can be judged without parsing it.
local byte, sub = string.byte, string.sub
local function single(raw)
  local etag, b3, b2, b1, b0 = byte(raw, 45, 49)
  return b0 and #raw == 1 + HEADER_SIZE + etag + ((b3 * 256 + b2) * 256 + b1) * 256 + b0
end

local function body(slot) return string.sub(slot.raw, slot.first, slot.first + slot.etag + slot.size + slot.needs - 1) end

local function serialise(slots)
  local parts = {VERSION}
  for _, s in ipairs(slots) do
    if s.needs > 0 then parts[1] = WITH_DEPENDENCIES end
  end
  for _, s in ipairs(slots) do
    parts[#parts + 1] = struct.pack(
      HEADER, s.definition, s.stamp, s.flags, s.loaded_at, s.as_of, s.expires_at, s.margin, s.etag, s.size)
    if parts[1] == WITH_DEPENDENCIES then parts[#parts + 1] = struct.pack('>I4', s.needs) end
    parts[#parts + 1] = body(s)
  end
  return table.concat(parts)
end

-- A large payload lies apart, under its digest, where no script has to copy it.
local function digest(slot) return has(slot, APART) and sub(body(slot), slot.etag + 1, slot.etag + slot.size) end
local function uploaded(text, slot)
  return not has(slot, APART) or not need_of(CACHE .. 'large:', text) or call('HEXISTS', CACHE .. 'large:' .. text, digest(slot)) == 1
end

-- Stores a key's slots until `drop_at`, with the large payloads of those and of no others, if there may be any.
local function store(text, slots, drop_at)
  call('SET', CACHE .. 'v:' .. text, serialise(slots), 'PXAT', ms(drop_at))
  local LARGE, used = CACHE .. 'large:' .. text, {}
  if not declared(LARGE) then return end
  for _, slot in ipairs(slots) do used[digest(slot)] = true end
  for _, field in ipairs(call('HKEYS', LARGE)) do
    if not used[field] then call('HDEL', LARGE, field) end
  end
  call('PEXPIREAT', LARGE, ms(drop_at))
end

local function rewrite(text, slots)
  if #slots == 0 then return call('DEL', CACHE .. 'v:' .. text) end
  call('SET', CACHE .. 'v:' .. text, serialise(slots), 'KEEPTTL')
end

local function hidden(slot) return has(slot, STAGED) and slot.as_of > now end

-- This definition's valid slot: the one staged for `as_of`, or without that, the one in force.
local function pick(slots, stamp, as_of)
  local best
  for _, slot in ipairs(slots) do
    if slot.definition == c.definition and slot.stamp == stamp then
      if as_of then
        if slot.as_of == as_of then return slot end
      elseif not hidden(slot) and (not best or slot.as_of > best.as_of) then
        best = slot
      end
    end
  end
  return best
end

local function fresh(slot) return now < math.min(slot.expires_at, slot.loaded_at + c.ttl) end

-- As `Entry.marked`.
local function apply_mark(slot, mark)
  local outdated, expires_at = has(slot, OUTDATED), math.min(slot.expires_at, mark.at)
  if outdated or mark.deadline then
    local served_until = slot.expires_at + (outdated and slot.margin or has(slot, HARD + ABSENT) and 0 or c.swr)
    slot.margin = math.max(0, math.min(served_until, mark.deadline or mark.at) - expires_at)
  end
  local soft = mark.soft and (has(slot, SOFTENED) or not outdated)
  slot.flags = bit.bor(bit.band(slot.flags, 255 - SOFTENED), HARD, soft and SOFTENED or 0, mark.deadline and OUTDATED or 0)
  slot.expires_at = expires_at
end

-- A tag's generation lasts as long as the values that carry it, and the loads that will.
local lasts_until = {}
local function prolong_generations(tags, instant)
  for _, tag in ipairs(tags or {}) do
    local key = SHARD .. '@tag:' .. tag
    lasts_until[tag] = lasts_until[tag] or now + call('PTTL', key) / 1000
    if lasts_until[tag] < instant then
      lasts_until[tag] = instant + 1  -- so that a batch with one tag need not move it for each key
      call('PEXPIREAT', key, ms(instant + 1))
    end
  end
end

-- A generation is a random token. Dropping it invalidates every entry stamped with it, however many there are.
-- Returns the stamp of a key with these tags; with `token`, makes the generations that are missing, and sees
-- that they last for `life`.
local generations = {}
local function stamp_of(tags, token, life)
  local function generation(key)
    if generations[key] == nil then
      generations[key] = call('GET', key)
      if token and not generations[key] then
        -- Not the token itself: a call that is repeated must not bring back a generation that has ended since.
        local random = redis.sha1hex(token .. NOW)
        generations[key] = struct.pack('>I4I4', tonumber(sub(random, 1, 8), 16), tonumber(sub(random, 9, 16), 16))
        call('SET', key, generations[key])
      end
    end
    return generations[key] or ''
  end
  local stamp = generation(CACHE .. 'guard')
  if not tags then return stamp end
  for _, tag in ipairs(tags) do stamp = stamp .. generation(SHARD .. '@tag:' .. tag) end
  if token then prolong_generations(tags, now + life) end
  return string.sub(redis.sha1hex(stamp), 1, 8)
end

-- Whether one of the generations that `stamp_of` has read follows an invalidation with `within`.
local function was_invalidated_within(tags)
  local found = sub(generations[CACHE .. 'guard'] or '', 1, 2) == '\255\255'
  for _, tag in ipairs(tags or {}) do found = found or sub(generations[SHARD .. '@tag:' .. tag] or '', 1, 2) == '\255\255' end
  return found
end

-- Ends a slot's freshness at `instant`. Returns whether that changed it.
local function cut(slot, instant, flag)
  if has(slot, OUTDATED) and instant > slot.expires_at then
    local margin = slot.margin
    slot.margin = math.min(margin, instant - slot.expires_at)
    return slot.margin < margin
  end
  if instant <= slot.as_of or instant >= slot.expires_at + c.swr then return false end
  slot.flags = bit.bor(slot.flags, HARD)
  if instant < slot.expires_at then
    slot.expires_at, slot.margin, slot.flags = instant, 0, bit.bor(slot.flags, flag or 0)
  end
  return true
end

-- An index counts on a value to last until its key's next slot. An absence that it did not load itself does not,
-- nor does a value that a revision with a shorter ttl has stored.
local function reload_in_time(text, slot, indexes, in_turn)
  if has(slot, STAGED + SHORT + OUTDATED) then return end
  local life, absent = slot.expires_at - slot.loaded_at, has(slot, ABSENT)
  for _, index in ipairs(indexes) do
    if index.definition == c.definition and (absent and not in_turn or not absent and life < index.life - 0.001) then
      call('ZADD', index.prefix .. 'due', 'XX', slot.expires_at - (absent and life / 4 or slot.margin), text)
    end
  end
end

-- For each key that has any, the instants of its cutovers, and whether each is opened.
-- One call for each event, since there may be a hundred.
local function instants_of(texts, events)
  local found = {}
  for _, event in ipairs(events) do
    local members = call('HMGET', event[1], unpack(texts))
    for i = 1, #texts do
      if members[i] or event.all then
        found[i] = found[i] or {}
        for _, instant in ipairs(event[2]) do found[i][instant] = found[i][instant] or not event.unopened end
      end
    end
  end
  return found
end

local function cut_for_events(slot, instants)
  local changed = false
  for instant in pairs(instants or {}) do changed = cut(slot, instant) or changed end
  return changed
end

