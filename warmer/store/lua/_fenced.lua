-- Loads that an invalidation or their timeout has fenced, and that still run. A key with two of them gets no
-- third: it may hang, or be written faster than it loads. A waiter takes the value of one begun after its read.
-- `fenced:<key>` has their tokens, `fencing` says that there may be any, and `late:<key>` has such a value.
local MOST_FENCED, FENCED_FOR, LATE_FOR = 2, 60000, 1000

local fencing
local function fenced_loads(text)
  if fencing == nil then fencing = call('EXISTS', CACHE .. 'fencing') == 1 end
  local tokens, live = fencing and call('GET', CACHE .. 'fenced:' .. text) or '', {}
  for at = 1, #tokens, 8 do
    local token = string.sub(tokens, at, at + 7)
    if lease_lives(token) then live[#live + 1] = token end
  end
  return live
end

local function is_crowded(text, others)
  local crowded = #fenced_loads(text) + (others or 0) >= MOST_FENCED
  for _, key in ipairs(crowded and {'fencing', 'fenced:' .. text} or {}) do call('PEXPIRE', CACHE .. key, FENCED_FOR) end
  return crowded
end

local function note_fenced(text, holder)
  if not lease_lives(holder) then return end
  call('SET', CACHE .. 'fenced:' .. text, token_of(holder) .. table.concat(fenced_loads(text)), 'PX', FENCED_FOR)
  call('SET', CACHE .. 'fencing', 1, 'PX', FENCED_FOR)
  fencing = true
end

local function end_fenced(text, token)
  local live = fenced_loads(text)
  for i = #live, 1, -1 do
    if live[i] == token then table.remove(live, i) end
  end
  local key = CACHE .. 'fenced:' .. text
  if #live > 0 then call('SET', key, table.concat(live), 'KEEPTTL') elseif fencing then call('DEL', key) end
end

