-- For scripts about one shard of one cache. KEYS[1] is its `meta` hash. ARGV[2] is the cache's context,
-- here `c`: name, definition, ttl, stale, swr, lag, is_function, channel, sender.
local c = cmsgpack.unpack(ARGV[2])
local CACHE = string.sub(KEYS[1], 1, -5)
local MARKER = '\0'  -- no key's text; its absence shows that a collection was evicted

local function prefixed(prefix, texts)
  local names = {}
  for i = 1, #texts do names[i] = prefix .. texts[i] end
  return names
end

-- A loader may fail for a time to come and work for now, so staging keeps its failures apart.
local FAILURE = CACHE .. ((a.as_of or a.staged) and 'fs:' or 'f:')

local function announce(kind, texts) publish(c.channel, c.sender, kind, c.name, texts) end

-- The reasons for which keys are kept: name -> {until or 0, cutover instants}.
local function sources()
  local found = pairs_of(call('HGETALL', CACHE .. 'sources'))
  for name, packed in pairs(found) do found[name] = cmsgpack.unpack(packed) end
  return found
end

-- The queues of values to stage, for cutovers still to come.
local function stages()
  local names = {}
  for _, source in pairs(sources()) do
    for _, instant in ipairs(source[2]) do
      if instant > now then names['stage:' .. exact(instant)] = instant end
    end
  end
  return names
end

-- When a key with no value counts as due, given its score among the hot keys. Hotter keys count as due
-- for longer, by up to a second, so they are claimed first. While an index is being rebuilt, all count
-- from its start: the readers report their hot keys some time after the declared ones are queued.
local index_since
local function due_by_heat(score, at, half_life)
  index_since = index_since or tonumber(call('HGET', KEYS[1], 'index')) or 0
  local heat = score and tonumber(score) - at / half_life + 20 or 0
  return (at < index_since + 10 and index_since or at) - math.max(0, math.min(heat, 50)) / 50
end

-- A claim or a back-off is pinned: it must run its time. `pinned` in index.py writes such times.
local function is_pinned(due) return due * 1024 % 1 == 0 end

-- A lease's holder is its token (8 bytes), its definition (6) and the stamp that it would store.
local function token_of(holder) return holder and string.sub(holder, 1, 8) end
local function lease_lives(holder) return holder and call('EXISTS', CACHE .. 'lease:' .. token_of(holder)) == 1 end

-- A source's members carry a short mark of the round that named them; its MARKER has the latest in full.
local function round_mark(round) return string.format('%x', round % 65521) end

