function __dsec_offers
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] --complete $words[2..] "$current" 2>/dev/null; or __fish_complete_path "$current"
end
complete -c dsec -f -a '(__dsec_offers)'
