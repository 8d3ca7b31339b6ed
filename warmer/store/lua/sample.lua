-- Plays a process's reads of sampled keys through cache-aside, and counts the outcome for all keys that they stand for.
-- Uses: _cache.lua _sample.lua _periods.lua
-- Arguments: uses (each {field, rank, as_of, kind, first, last, reads}, a key's in order of time); share (of the keys
--   that the process has sampled); size (the most keys that this shard may sample); missing_ttl.
-- Result: the share of the keys to sample.
local ABSENT, OUTDATED, WAITED, INVALIDATED, ASKED_FOR = 1, 2, 4, 8, 16
local share, thinned_at = sample_share()
local counts = {aside_misses = 0, waited_for = 0, reloads_read = 0}

local function play(key, as_of, kind, first, last, reads)
  local function is(flag) return bit.band(kind, flag) ~= 0 end
  local function fill(at) key.expires_at, key.held, key.ahead = at + (is(ABSENT) and a.missing_ttl or c.ttl), as_of, is(OUTDATED) end
  if as_of > key.newest then key.newest, counts.reloads_read = as_of, counts.reloads_read + 1 end
  if is(ASKED_FOR) then
    counts.reloads_read = counts.reloads_read - 1  -- it was no reload, whichever process first told of it
    return
  end
  if is(WAITED) and as_of > key.waited_for then key.waited_for, counts.waited_for = as_of, counts.waited_for + 1 end
  if key.ahead and as_of > key.held then key.held, key.ahead = as_of, false end
  local replaced = as_of > key.held and (is(INVALIDATED) or (key.invalidated_at > key.held and key.invalidated_at <= now))
  if replaced or (is(OUTDATED) and as_of >= key.held and not key.ahead) or first >= key.expires_at then
    fill(first)
  elseif last >= key.expires_at then
    fill(math.min(last, key.expires_at + (last - first) / reads))
  else
    return
  end
  counts.aside_misses = counts.aside_misses + 1
end

-- Forgets the keys that cache-aside would have, and sets the share so that the others fill most of the sample.
local function thin()
  local flat, live, gone, room = call('HGETALL', SAMPLE), {}, {}, math.floor(0.8 * a.size)
  for i = 1, #flat, 2 do
    local key = flat[i] ~= 'share' and unpack_sampled(flat[i + 1])
    if key and math.max(key.expires_at, key.newest + SAMPLED_FOR) < now then
      gone[#gone + 1] = flat[i]
    elseif key then
      live[#live + 1] = {key.rank, flat[i]}
    end
  end
  if #live > room then
    table.sort(live, function(one, other) return one[1] < other[1] end)
    share = live[room + 1][1] / RANKS
    for i = room + 1, #live do gone[#gone + 1] = live[i][2] end
  elseif #live < room / 2 then
    share = math.min(1, share * room / math.max(1, #live))
  end
  if #gone > 0 then call('HDEL', SAMPLE, unpack(gone)) end
  thinned_at = now
end

local sampled = math.min(share, a.share)
for _, use in ipairs(a.uses) do
  if use[2] < sampled * RANKS then
    local packed = call('HGET', SAMPLE, use[1])
    local key = sampled_key(packed, use[2])
    play(key, unpack(use, 3))
    local played = pack_sampled(key)
    if played ~= packed then call('HSET', SAMPLE, use[1], played) end
  end
end
for name, count in pairs(counts) do counts[name] = count / sampled end
counts.weight = 1 / sampled
add_to_day(counts)

if call('HLEN', SAMPLE) > a.size or now > thinned_at + SAMPLED_FOR then thin() end
call('HSET', SAMPLE, 'share', cmsgpack.pack({share, thinned_at}))
call('PEXPIRE', SAMPLE, ms(SAMPLED_FOR + 60))
return cmsgpack.pack(share)
