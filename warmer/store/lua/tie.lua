-- Gives the generations of what a load was built on, and says whether each has stood since the load read it.
-- Uses: _generations.lua _invalidated.lua
-- KEYS[1] is the shard's `@invalidated`. The caller adds the tags' generations.
-- Keys: @was:{tags} {caches}:built_on
-- Arguments: tags; caches (whose keys they name); since and make (for each); token and life (seconds) of the generations to make.
-- Result: {now, for each tag {generation, whether it fences the load, false or after a gentle end its history}}.
local complete, rows, inputs = invalidations_complete_since(), {}, {}
local fenced, gentle = invalidated_at(a.tags), invalidated_at(a.tags, GENTLY)
for i, tag in ipairs(a.tags) do
  local key, since = generation_key(tag), a.since[i]
  if a.make[i] then
    local made, left = call('SET', key, a.token, 'NX'), call('PTTL', key)
    -- A cache's own generation never expires.
    local expires = string.sub(key, #SHARD + 1, #SHARD + 1) == '@'
    if expires and (made or left < ms(a.life)) then call('PEXPIRE', key, ms(a.life + 1)) end
    local cache = string.match(tag, '^\1([^:]+):.')
    if cache and not inputs[cache] then
      local flag = SHARD .. cache .. ':built_on'
      inputs[cache] = call('PTTL', flag) > ms(a.life + 1) or call('SET', flag, 1, 'PX', ms(a.life + 60))
    end
  end
  rows[i] = {
    call('GET', key) or '', since < complete or fenced[i] > since,
    gentle[i] > since and (call('GET', history_key(tag)) or ''),
  }
end
return cmsgpack.pack({now, rows})
