-- The sampled keys of sample.py, each with what cache-aside would hold of it. A value is known by its `as_of`.
-- The field `share` has the part of all keys that is sampled, and when the sample was last thinned.
-- Keys: ledger:sample
local SAMPLE, SAMPLED = CACHE .. 'ledger:sample', '>I4dddddB'

local function sample_field(text) return string.sub(redis.sha1hex(text), 1, 12) end

local function unpack_sampled(packed)
  local rank, expires_at, held, invalidated_at, newest, waited_for, ahead = struct.unpack(SAMPLED, packed)
  return {
    rank = rank,
    expires_at = expires_at,  -- of cache-aside's copy
    held = held,  -- the value that was in force when cache-aside loaded that copy
    ahead = ahead == 1,  -- that value was outdated already, so the copy is as good as the next
    invalidated_at = invalidated_at,  -- the latest value that came after an invalidation
    newest = newest,  -- the latest value that was read
    waited_for = waited_for,  -- the latest that a read waited for
  }
end

local function pack_sampled(k)
  return struct.pack(SAMPLED, k.rank, k.expires_at, k.held, k.invalidated_at, k.newest, k.waited_for, k.ahead and 1 or 0)
end

local function sampled_key(packed, rank)
  return packed and unpack_sampled(packed) or {rank = rank, expires_at = 0, held = 0, invalidated_at = 0, newest = 0, waited_for = 0}
end

local RANKS, SAMPLED_FOR = 2 ^ 32, c.ttl + c.swr
local function sample_share()
  local stored = call('HGET', SAMPLE, 'share')
  return unpack(stored and cmsgpack.unpack(stored) or {1, now})
end

-- Cache-aside would have been given the value too. Past `most` keys, the sample has to be thinned first.
local function note_set(text, rank, most)
  local field = sample_field(text)
  local packed = call('HGET', SAMPLE, field)
  if not packed and (rank >= sample_share() * RANKS or call('HLEN', SAMPLE) > most) then return end
  local key = sampled_key(packed, rank)
  key.expires_at, key.held, key.newest, key.ahead = now + c.ttl, now, now, false
  call('HSET', SAMPLE, field, pack_sampled(key))
  call('PEXPIRE', SAMPLE, ms(SAMPLED_FOR + 60))
end

-- These values do not follow on from valid ones. However that came about, cache-aside would have lost its copies too.
local function note_fresh_starts(texts, as_of)
  if call('EXISTS', SAMPLE) == 0 then return end
  local fields = {}
  for i, text in ipairs(texts) do fields[i] = sample_field(text) end
  for i, packed in ipairs(call('HMGET', SAMPLE, unpack(fields))) do
    if packed then
      local key = unpack_sampled(packed)
      key.invalidated_at = as_of
      call('HSET', SAMPLE, fields[i], pack_sampled(key))
    end
  end
end

