-- For scripts about one shard of one cache. KEYS[1] is its `meta` hash. ARGV[2] is the cache's context,
-- here `c`: name, definition, app, ttl, stale, swr, lag, is_function, followed, publish, channel, sender.
-- Keys: guard leases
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

local function announce(kind, texts, grace) publish(c.channel, c.sender, kind, c.name, texts, grace) end

-- A claim or a back-off is pinned: it must run its time. `pinned` in index.py writes such times.
local function is_pinned(due) return due * 1024 % 1 == 0 end

-- A lease's holder is its token (8 bytes), its definition (6) and the stamp that it would store. Before those
-- comes a mark, once the key has been invalidated with `within`.
local HOLDER = 22
local function token_of(holder) return holder and string.sub(string.sub(holder, -HOLDER), 1, 8) end
local function definition_of(holder) return string.sub(holder, -14, -9) end
local function stamp_held(holder) return string.sub(holder, -8) end

-- One that has turned up only since the script first asked has just been taken.
local alive = {}
local function lease_lives(holder)
  if not holder then return false end
  if alive[holder] == nil then
    local key = CACHE .. 'lease:' .. token_of(holder)
    alive[holder] = not would_like(key) or call('EXISTS', key) == 1
  end
  return alive[holder]
end

-- A source's members carry a short mark of the round that named them; its MARKER has the latest in full.
local function round_mark(round) return string.format('%x', round % 65521) end

