-- The scores of hot keys count time in half-lives. The count is stored, so that it goes on without a jump when
-- the half-life changes, and revisions that differ in it can share the scores.
-- Keys: hot hot:clock
local HEAT_CLOCK = CACHE .. 'hot:clock'

local half_lives
local function heat_now(half_life)
  if not half_lives then
    local packed = call('GET', HEAT_CLOCK)
    local last = packed and cmsgpack.unpack(packed) or {0, 0}
    half_lives = last[2] + (now - last[1]) / half_life
  end
  return half_lives
end

-- When a key with no value counts as due, given its score among the hot keys. Hotter keys count as due
-- for longer, by up to a second, so they are claimed first. While an index is being rebuilt, all count
-- from its start: the readers report their hot keys some time after the declared ones are queued.
local function due_by_heat(index, score, at, half_life)
  index.began = index.began or tonumber(call('HGET', index.prefix .. 'meta', 'index')) or 0
  local heat = score and tonumber(score) - heat_now(half_life) + (now - at) / half_life + 20 or 0
  return (at < index.began + 10 and index.began or at) - math.max(0, math.min(heat, 50)) / 50
end

