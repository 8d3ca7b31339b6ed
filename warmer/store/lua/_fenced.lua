-- Loads that an invalidation or their timeout has fenced, and that still run. A key with two of them gets no
-- third: it may hang, or be written faster than it loads. A waiter takes the value of one begun after its read.
-- `fenced` has each key's tokens, and `late:<key>` has such a value.
-- Keys: fenced
local FENCED, MOST_FENCED, FENCED_FOR, LATE_FOR = CACHE .. 'fenced', 2, 60000, 1000

local fencing
local function fenced_tokens(text, keep)
  if fencing == nil then fencing = call('EXISTS', FENCED) == 1 end
  local tokens, kept = fencing and call('HGET', FENCED, text) or '', {}
  for at = 1, #tokens, 8 do
    local token = string.sub(tokens, at, at + 7)
    if not keep or keep(token) then kept[#kept + 1] = token end
  end
  return kept
end

local function fenced_loads(text) return fenced_tokens(text, lease_lives) end

local function set_fenced(text, tokens)
  if #tokens > 0 then call('HSET', FENCED, text, table.concat(tokens)) elseif fencing then call('HDEL', FENCED, text) end
end

local function is_crowded(text, others)
  local crowded = #fenced_loads(text) + (others or 0) >= MOST_FENCED
  if crowded then call('PEXPIRE', FENCED, FENCED_FOR) end
  return crowded
end

local function note_fenced(text, holder)
  if not holder then return end
  set_fenced(text, {token_of(holder), unpack(fenced_tokens(text))})
  call('PEXPIRE', FENCED, FENCED_FOR)
  fencing = true
end

local function end_fenced(text, token)
  set_fenced(text, fenced_tokens(text, function(each) return each ~= token end))
end

