-- A script touches only the keys that its caller has declared. The `Keys` lines of a script and of its libraries
-- list those that the caller can know beforehand; see scripts.py. Others depend on what is stored. A script looks
-- for those before it changes anything, and if one is missing it returns `lacking`, to be called again with it.
local lacking
local asked = {{}, {}, {}}  -- keys for this call; keys for later calls too; prefixes to put before each of `a.texts`

local known
local function declared(key)
  if not known then
    known = {}
    for i = 1, #KEYS do known[KEYS[i]] = true end
  end
  return known[key]
end

-- Each of these returns whether the key may be touched.
local function need(key)
  if declared(key) then return true end
  lacking, asked[1][#asked[1] + 1] = asked, key
end

-- The caller remembers the whole list of these, so a declared one is listed too.
local function need_always(key)
  asked[2][#asked[2] + 1] = key
  if declared(key) then return true end
  lacking = asked
end

-- For a key that the script can do without. It stops asking, since each call might find another.
local function would_like(key)
  return declared(key) or (tonumber(ARGV[3]) < 3 and #KEYS + #asked[1] < 3800 and need(key))
end

local function need_of(prefix, text)
  if not a.texts then return need(prefix .. text) end
  if declared(prefix .. text) then return true end
  if asked[3][#asked[3]] ~= prefix then asked[3][#asked[3] + 1] = prefix end
  lacking = asked
end

local function need_each(prefix, texts)
  local all = true
  for i = 1, #texts do all = need_of(prefix, texts[i]) and all end
  return all
end

